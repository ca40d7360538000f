# CUDA is not in Fedora. It takes NVIDIA's repository.
%bcond cuda 0
# Fedora has ROCm only for x86_64. The other architectures get a build for the CPU.
%ifarch x86_64
%bcond rocm %{without cuda}
%else
%bcond rocm 0
%endif
%bcond hipblaslt %{with rocm}
# Build for Fedora's list of GPUs, and not upstream's.
%bcond distro_gpus 1

%if %{with rocm} && %{with cuda}
%{error:rocm and cuda exclude each other}
%endif

%if %{with distro_gpus}
%{!?gpu_list:%global gpu_list %{rocm_gpu_list_default}}
%endif
%{!?gpu_list:%global gpu_list "gfx906;gfx908;gfx90a;gfx942;gfx950;gfx1030;gfx1100;gfx1201"}
%{!?cuda_archs:%global cuda_archs "75-real;80-real;86-real;89-real;90;100-real;120-real"}
# Define cuda_home to use a toolkit that rpm did not install.
%{?cuda_home:%global has_own_cuda 1}
%{!?cuda_home:%global cuda_home /usr/local/cuda}
# A list of targets may come with quotes or without.
%global bare_gpu_list %(echo '%{?gpu_list}' | tr -d '"')
%global bare_cuda_archs %(echo '%{?cuda_archs}' | tr -d '"')

%if %{with rocm} || %{with cuda}
# GCC's link-time optimization does not mix with another compiler's objects.
%global _lto_cflags %{nil}
%endif
# Fedora's flags for HIP: some are GCC's alone, and some do not apply to device code.
%define hip_flags %(echo %{build_cxxflags} | sed -E -e 's/ -(specs|mtls-dialect|mtune)=[^ ]*//g' -e 's/ -(g|Wp,|fstack-|fcf-protection|[fm]no-omit-)/ -Xarch_host&/g')
# NVIDIA's driver comes from outside the distribution, under many names.
%global __requires_exclude ^lib(cuda|nvidia-ml)[.]so

# A library's soname, as the build root has it.
%define soname_of() %(objdump -p $(LIBRARY_PATH=%{cuda_home}/lib64 gcc -print-file-name=$(echo %1 | cut -d. -f1).so 2>/dev/null) 2>/dev/null | awk '/SONAME/ {print $2}' | grep . || echo %1)

Name:           ltgemm
Version:        0.1.0
Release:        %autorelease
Summary:        Exact int8 matrix products and Lt GEMM, with a fallback on every device

License:        Apache-2.0
# No URL is known for this archive. `gpuwheel recipe rpm` writes it beside the spec.
Source0:        ltgemm-%{version}.tar.xz
# The smoke tests' runner, from gpuwheel.
Source1:        gpuwheel_smoke.py
Source100:      gpuwheel_smoke_devices.py
Source101:      gpuwheel_smoke_origins.py
Source102:      gpuwheel_smoke_plugin.py
Source103:      gpuwheel_smoke_skips.py
Source104:      gpuwheel_smoke_verdict.py
Source105:      gpuwheel_smoke_find_cuda.py
Source106:      gpuwheel_smoke_find_rocm.py

# Fedora encourages packages that nothing depends on to leave out 32-bit x86.
ExcludeArch:    %{ix86}

BuildRequires:  gcc
BuildRequires:  gcc-c++
BuildRequires:  cmake
BuildRequires:  python3-devel
BuildRequires:  python3dist(pytest)
%if %{with rocm}
BuildRequires:  hipcc
BuildRequires:  rocm-cmake
BuildRequires:  rocm-comgr-devel
BuildRequires:  rocm-compilersupport-macros
BuildRequires:  rocm-hip-devel
BuildRequires:  rocm-rpm-macros
BuildRequires:  rocm-runtime-devel
BuildRequires:  hipblas-devel
BuildRequires:  rocblas-devel
%if %{with hipblaslt}
BuildRequires:  hipblaslt-devel
%endif
%endif
%if %{with cuda} && %{undefined has_own_cuda}
BuildRequires:  cuda-toolkit
%endif

# These are opened at run time. rpm finds the libraries that are linked.
%if %{with rocm}
Requires:       %{soname_of libhipblas.so}()(64bit)
Requires:       %{soname_of libamdhip64.so}()(64bit)
%endif
%if %{with rocm} && %{with hipblaslt}
Recommends:     %{soname_of libhipblaslt.so}()(64bit)
%endif
%if %{with cuda}
Requires:       %{soname_of libcublas.so}()(64bit)
Recommends:     %{soname_of libcublasLt.so}()(64bit)
%endif

%description
Exact int8 matrix products and Lt GEMM for NumPy and DLPack arrays, with a
fallback on every device.

%package devel
Summary:        Development files for %{name}
Requires:       %{name}%{?_isa} = %{version}-%{release}

%description devel
The files for building programs against %{name}.

%package -n python3-ltgemm
Summary:        Python interface to %{name}
BuildArch:      noarch
Requires:       %{name} = %{version}-%{release}

%description -n python3-ltgemm
The Python package that calls %{name}.

%package -n ltgemm-test
Summary:        Tests of ltgemm for a machine with a GPU
BuildArch:      noarch
Requires:       python3-ltgemm = %{version}-%{release}
Requires:       python3dist(pytest)

%description -n ltgemm-test
Run ltgemm-test to test the installed package on each kind of GPU that
the machine has.

%prep
%autosetup -p1 -n ltgemm-%{version}

%generate_buildrequires
%if %{with rocm}
export CMAKE_HIP_ARCHITECTURES="%{bare_gpu_list}"
export GPU_TARGETS="%{bare_gpu_list}"
%endif
%if %{with cuda}
export CUDAARCHS="%{bare_cuda_archs}"
%endif
export SKBUILD_WHEEL_CMAKE=false
%pyproject_buildrequires

%build
%if %{with rocm}
export ROCM_PATH=%{_prefix} HIPCXX=%{rocmllvm_bindir}/clang++
export HIP_DEVICE_LIB_PATH="$($HIPCXX -print-resource-dir)/amdgcn/bitcode"
export HIPFLAGS="%{hip_flags}"
%endif
%if %{with cuda}
export CUDA_HOME=%{cuda_home} CUDA_PATH=%{cuda_home} PATH="$PATH:%{cuda_home}/bin"
# nvcc passes Fedora's flags on to GCC.
export CUDAFLAGS=
for flag in %{build_cxxflags}; do
    case $flag in
    -O?|-g|-f*) CUDAFLAGS+=" -Xcompiler=$flag" ;;
    esac
done
%endif
%if %{with rocm}
export CMAKE_HIP_ARCHITECTURES="%{bare_gpu_list}"
export GPU_TARGETS="%{bare_gpu_list}"
%endif
%if %{with cuda}
export CUDAARCHS="%{bare_cuda_archs}"
%endif
%cmake \
    -DCMAKE_SKIP_INSTALL_RPATH=ON \
%if %{with rocm}
    -DCMAKE_HIP_ARCHITECTURES="%{bare_gpu_list}" \
    -DGPU_TARGETS="%{bare_gpu_list}" \
    -DLTGEMM_BACKEND=rocm \
    -DLTGEMM_TARGETS="%{bare_gpu_list}" \
    -DLTGEMM_WERROR=OFF \
%if %{with hipblaslt}
    -DLTGEMM_LT=on \
%else
    -DLTGEMM_LT=off \
%endif
%endif
%if %{with cuda}
    -DLTGEMM_BACKEND=cuda \
    -DLTGEMM_LT=on \
    -DLTGEMM_TARGETS="%{bare_cuda_archs}" \
    -DLTGEMM_WERROR=OFF \
%endif
%if %{without rocm} && %{without cuda}
    -DLTGEMM_BACKEND=cpu \
    -DLTGEMM_LT=off \
    -DLTGEMM_WERROR=OFF \
%endif
    %{nil}
%cmake_build
export SKBUILD_WHEEL_CMAKE=false
%pyproject_wheel

%install
%cmake_install
%pyproject_install
%pyproject_save_files -L ltgemm
# Only what is executable is stripped, and a stripped code object does not load.
find %{buildroot} -type f \( -name '*.hsaco' -o -name '*.co' \) -exec chmod a-x {} +
install -Dpm 644 -t %{buildroot}%{_datadir}/ltgemm-test %{SOURCE1}
install -pm 644 -t %{buildroot}%{_datadir}/ltgemm-test %{SOURCE100}
install -pm 644 -t %{buildroot}%{_datadir}/ltgemm-test %{SOURCE101}
install -pm 644 -t %{buildroot}%{_datadir}/ltgemm-test %{SOURCE102}
install -pm 644 -t %{buildroot}%{_datadir}/ltgemm-test %{SOURCE103}
install -pm 644 -t %{buildroot}%{_datadir}/ltgemm-test %{SOURCE104}
install -pm 644 -t %{buildroot}%{_datadir}/ltgemm-test %{SOURCE105}
install -pm 644 -t %{buildroot}%{_datadir}/ltgemm-test %{SOURCE106}
cp -pr --parents smoke %{buildroot}%{_datadir}/ltgemm-test
install -d %{buildroot}%{_bindir}
# A noarch package must come out the same on every architecture, so it looks for itself.
cat > %{buildroot}%{_bindir}/ltgemm-test <<'END'
#!/usr/bin/sh
options='--backend cpu --lt off'
%if %{undefined _without_rocm} && %{without cuda}
[ "$(uname -m)" = x86_64 ] && options='--backend rocm --lt %{?_without_hipblaslt:off}%{!?_without_hipblaslt:on}'
%endif
%if %{with cuda}
options='--backend cuda --lt on'
%endif
exec %{python3} -B %{_datadir}/ltgemm-test/gpuwheel_smoke.py $options \
    "$@" %{_datadir}/ltgemm-test/smoke
END
chmod 755 %{buildroot}%{_bindir}/ltgemm-test

%check
export LD_LIBRARY_PATH=%{buildroot}%{_libdir}:%{cuda_home}/lib64
# Each library must be there with all that it links, even one that is loaded late.
check_library() {
    LD_LIBRARY_PATH="$(find %{buildroot} -name '*.so*' -printf '%%h:')$LD_LIBRARY_PATH" ldd "$@" > linked.txt
    if grep -Ev 'lib(cuda|nvidia-ml)[.]so' linked.txt | grep 'not found'; then exit 1; fi
}
check_library %{buildroot}%{_libdir}/libltgemm.so.0
# Submodules may need a GPU or an optional package, and a plain library is no module.
%pyproject_check_import -t
# A builder has no GPU.
sed 's|%{_datadir}|%{buildroot}&|g' %{buildroot}%{_bindir}/ltgemm-test > smoke-test
%{py3_test_envvars} sh smoke-test --cpu

%files
%license LICENSE
%doc README.md
%{_libdir}/libltgemm.so.0{,.*}

%files devel
%{_includedir}/ltgemm.h
%{_libdir}/libltgemm.so

%files -n python3-ltgemm -f %{pyproject_files}

%files -n ltgemm-test
%{_bindir}/ltgemm-test
%{_datadir}/ltgemm-test/

%changelog
%autochangelog
