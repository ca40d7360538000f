# CUDA is not in Fedora. It takes NVIDIA's repository.
%bcond cuda 0
%bcond rocm %{without cuda}
%bcond hipblaslt %{with rocm}
# Build for Fedora's list of GPUs, and not upstream's.
%bcond distro_gpus 0

%if %{with rocm} && %{with cuda}
%{error:rocm and cuda exclude each other}
%endif

%if %{with distro_gpus}
%global gpu_list %{rocm_gpu_list_default}
%endif
%{!?gpu_list:%global gpu_list "gfx906;gfx908;gfx90a;gfx942;gfx950;gfx1030;gfx1100;gfx1201"}
%{!?cuda_archs:%global cuda_archs "75-real;80-real;86-real;89-real;90;100-real;120-real"}
%{!?cuda_home:%global cuda_home /usr/local/cuda}

# The driver comes from outside the distribution, under many names.
%global __requires_exclude ^lib(cuda|nvidia-ml)\\.so

Name:           ltgemm
Version:        0.1.0
Release:        %autorelease
Summary:        Exact int8 matrix products and Lt GEMM, with a fallback on every device

License:        Apache-2.0
Source0:        ltgemm-%{version}.tar.xz
Source1:        gpuwheel_smoke.py
Source100:      gpuwheel_smoke_devices.py
Source101:      gpuwheel_smoke_origins.py
Source102:      gpuwheel_smoke_plugin.py
Source103:      gpuwheel_smoke_skips.py
Source104:      gpuwheel_smoke_verdict.py
Source105:      gpuwheel_smoke_find_cuda.py
Source106:      gpuwheel_smoke_find_rocm.py

%if %{with rocm}
ExclusiveArch:  x86_64
%endif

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
%if %{with cuda}
BuildRequires:  cuda-toolkit
%endif

%if %{with rocm}
Requires:       rocm-hip
Requires:       hipblas
%if %{with hipblaslt}
# It is opened on demand, and only for a GPU that it has kernels for.
Recommends:     hipblaslt
%endif
%endif
%if %{with cuda}
Requires:       libcublas >= 10
%endif

%description
Exact int8 matrix products and Lt GEMM for NumPy and DLPack arrays, with a
fallback on every device.

%package devel
Summary:        Development files for %{name}
Requires:       %{name}%{?_isa} = %{?epoch:%{epoch}:}%{version}-%{release}

%description devel
The headers and links for building programs against %{name}.

%package -n python3-ltgemm
Summary:        Python interface to %{name}
BuildArch:      noarch
Requires:       %{name} = %{?epoch:%{epoch}:}%{version}-%{release}

%description -n python3-ltgemm
The Python package that calls %{name}.

%package -n ltgemm-test
Summary:        Tests of ltgemm for a machine with a GPU
BuildArch:      noarch
Requires:       python3-ltgemm = %{?epoch:%{epoch}:}%{version}-%{release}
Requires:       python3dist(pytest)

%description -n ltgemm-test
Run ltgemm-test to test the installed package on each kind of GPU that
the machine has.

%prep
%autosetup -p1 -n ltgemm-%{version}

%generate_buildrequires
export SKBUILD_WHEEL_CMAKE=false
%pyproject_buildrequires

%build
%if %{with rocm}
export HIPCXX=%{rocmllvm_bindir}/clang++
# Device code cannot be hardened as host code is.
export HIPFLAGS="-O2 -Xarch_host -fstack-protector-strong -Xarch_host -fcf-protection"
%endif
%if %{with cuda}
export CUDA_HOME=%{cuda_home} CUDA_PATH=%{cuda_home} PATH="$PATH:%{cuda_home}/bin"
%endif
%if %{with rocm}
export GPU_TARGETS=%{gpu_list}
%endif
%if %{with cuda}
export CUDAARCHS=%{cuda_archs}
%endif
%cmake \
%if %{with rocm}
    -DLTGEMM_BACKEND=rocm \
    -DLTGEMM_TARGETS=%{gpu_list} \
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
    -DLTGEMM_TARGETS=%{cuda_archs} \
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
%pyproject_save_files ltgemm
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
cat > %{buildroot}%{_bindir}/ltgemm-test <<'END'
#!/usr/bin/sh
exec %{python3} -B %{_datadir}/ltgemm-test/gpuwheel_smoke.py \
%if %{with rocm}
    --backend rocm --lt %{?with_hipblaslt:on}%{!?with_hipblaslt:off} \
%endif
%if %{with cuda}
    --backend cuda --lt on \
%endif
%if %{without rocm} && %{without cuda}
    --backend cpu --lt off \
%endif
    "$@" %{_datadir}/ltgemm-test/smoke
END
chmod 755 %{buildroot}%{_bindir}/ltgemm-test

%check
export LD_LIBRARY_PATH=%{buildroot}%{_libdir}
%pyproject_check_import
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
