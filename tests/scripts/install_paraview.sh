#!/usr/bin/env bash
# Installs the newest ParaView that conda-forge resolves, unless one is already installed. It needs micromamba.
# usage: install_paraview.sh DIRECTORY
set -euo pipefail
prefix=$1

if [ ! -e "$prefix/finished" ]; then
  micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge 'paraview>=5.11'
  touch "$prefix/finished"
fi
