#!/bin/sh
# Builds Horovod into the environment of the Python given. With nvcc and a GPU it uses NCCL, otherwise Gloo alone.
# HOROVOD_GPU_OPERATIONS=NCCL forces a GPU build on a host that has none, such as an image builder.
set -eu
python=$1

if ! command -v g++ >/dev/null || ! command -v make >/dev/null; then
    echo "Horovod needs a C++ compiler: sudo apt-get install build-essential" >&2
    exit 1
fi
if command -v nvcc >/dev/null && "$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
    export HOROVOD_GPU_OPERATIONS=NCCL
fi

# Horovod's last release predates torch's move to C++20, and takes any CUDA build of torch to mean a GPU.
# It also omits two standard headers, and its flatbuffers has an unused template that GCC now rejects.
# Its build calls cmake through HOROVOD_CMAKE, which is the one place to patch its sources.
wrapper=$(mktemp -d)/cmake
trap 'rm -r "$(dirname "$wrapper")"' EXIT
cat >"$wrapper" <<'WRAPPER'
#!/bin/sh
set -e
if [ "$1" != --build ]; then
    sed -i '/CMAKE_CXX_STANDARD 14/s/14/20/' "$1/CMakeLists.txt" "$1/horovod/torch/CMakeLists.txt"
    if [ -z "${HOROVOD_GPU_OPERATIONS:-}" ]; then
        sed -i '/^string(TOUPPER .*Pytorch_CUDA)/c set(Pytorch_CUDA FALSE)' "$1/cmake/Modules/FindPytorch.cmake"
    fi
    flags="-O2 -DNDEBUG -include cstdint -include string -Wno-template-body"
    set -- "$@" -DCMAKE_POLICY_VERSION_MINIMUM=3.5 "-DCMAKE_CXX_FLAGS_RELWITHDEBINFO=$flags"
fi
exec cmake "$@"
WRAPPER
chmod +x "$wrapper"

"$python" -m pip install --quiet wheel 'cmake>=4.4,<5'
PATH="$("$python" -c 'import sysconfig; print(sysconfig.get_path("scripts"))'):$PATH"
export HOROVOD_CMAKE="$wrapper" HOROVOD_WITH_PYTORCH=1 HOROVOD_WITH_GLOO=1
export HOROVOD_WITHOUT_MPI=1 HOROVOD_WITHOUT_TENSORFLOW=1 HOROVOD_WITHOUT_MXNET=1
MAKEFLAGS="-j$(getconf _NPROCESSORS_ONLN)" "$python" -m pip install --quiet --no-build-isolation --no-cache-dir horovod==0.28.1
