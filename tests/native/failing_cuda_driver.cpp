// A mock libcuda.so.1 in which every pointer is on the GPU, and every copy to the host fails.
extern "C" int cuPointerGetAttribute(int* value, int attribute, const void*) {
  constexpr int kMemoryTypeAttribute = 2;  // CU_POINTER_ATTRIBUTE_MEMORY_TYPE
  constexpr int kDeviceMemoryType = 2;     // CU_MEMORYTYPE_DEVICE
  *value = attribute == kMemoryTypeAttribute ? kDeviceMemoryType : 0;
  return 0;
}

extern "C" int cuMemcpyDtoH_v2(void*, const void*, unsigned long) { return 1; }
