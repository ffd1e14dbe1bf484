"""NetCDF and Zarr: the formats with named dimensions and the CF conventions, which xarray decodes."""
