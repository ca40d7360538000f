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
%{!?gpu_list:%global gpu_list "gfx90a;gfx1100"}
%{!?cuda_archs:%global cuda_archs "80-real;90-real"}
%{!?cuda_home:%global cuda_home /usr/local/cuda}

# The driver comes from outside the distribution, under many names.
%global __requires_exclude ^lib(cuda|nvidia-ml)\\.so

Name:           halve
Version:        1.0
Release:        %autorelease
Summary:        Halve every number of an array on a GPU or a CPU, in a library of its own

License:        MIT OR BSD-3-Clause
URL:            https://example.org/halve
Source0:        halve-%{version}.tar.xz
Source1:        gpuwheel_smoke.py
Patch0:         title.patch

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
BuildRequires:  hipblaslt7-devel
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
It halves numbers, and does nothing else at all.

%package devel
Summary:        Development files for %{name}
Requires:       %{name}%{?_isa} = %{?epoch:%{epoch}:}%{version}-%{release}

%description devel
The headers and links for building programs against %{name}.

%package -n python3-halve
Summary:        Python interface to %{name}
BuildArch:      noarch
Requires:       %{name} = %{?epoch:%{epoch}:}%{version}-%{release}

%description -n python3-halve
The Python package that calls %{name}.

%package -n halve-test
Summary:        Tests of halve for a machine with a GPU
BuildArch:      noarch
Requires:       python3-halve = %{?epoch:%{epoch}:}%{version}-%{release}
Requires:       python3dist(pytest)

%description -n halve-test
Run halve-test to test the installed package on each kind of GPU that
the machine has.

%prep
%autosetup -p1 -n halve-%{version}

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
    -DHALVE_BACKEND=rocm \
    -DHALVE_TARGETS=%{gpu_list} \
%if %{with hipblaslt}
    -DHALVE_LT=on \
%else
    -DHALVE_LT=off \
%endif
%endif
%if %{with cuda}
    -DHALVE_BACKEND=cuda \
    -DHALVE_LT=on \
    -DHALVE_TARGETS=%{cuda_archs} \
%endif
%if %{without rocm} && %{without cuda}
    -DHALVE_BACKEND=cpu \
    -DHALVE_LT=off \
%endif
    %{nil}
%cmake_build
export SKBUILD_WHEEL_CMAKE=false
%pyproject_wheel

%install
%cmake_install
%pyproject_install
%pyproject_save_files halve
# Only what is executable is stripped, and a stripped code object does not load.
find %{buildroot} -type f \( -name '*.hsaco' -o -name '*.co' \) -exec chmod a-x {} +
install -Dpm 644 -t %{buildroot}%{_datadir}/halve-test %{SOURCE1}
cp -pr --parents smoke/check_halve.py %{buildroot}%{_datadir}/halve-test
install -d %{buildroot}%{_bindir}
cat > %{buildroot}%{_bindir}/halve-test <<'END'
#!/usr/bin/sh
exec %{python3} -B %{_datadir}/halve-test/gpuwheel_smoke.py \
%if %{with rocm}
    --backend rocm --lt %{?with_hipblaslt:on}%{!?with_hipblaslt:off} \
%endif
%if %{with cuda}
    --backend cuda --lt on \
%endif
%if %{without rocm} && %{without cuda}
    --backend cpu --lt off \
%endif
    "$@" %{_datadir}/halve-test/smoke/check_halve.py
END
chmod 755 %{buildroot}%{_bindir}/halve-test

%check
export LD_LIBRARY_PATH=%{buildroot}%{_libdir}
%pyproject_check_import
# A builder has no GPU.
sed 's|%{_datadir}|%{buildroot}&|g' %{buildroot}%{_bindir}/halve-test > smoke-test
%{py3_test_envvars} sh smoke-test --cpu
echo halve 1.0

%files
%license LICENSE
%doc README.md
%{_libdir}/libhalve.so.1{,.*}

%files devel
%{_includedir}/halve.h
%{_libdir}/libhalve.so
%{_libdir}/cmake/halve

%files -n python3-halve -f %{pyproject_files}

%files -n halve-test
%{_bindir}/halve-test
%{_datadir}/halve-test/

%changelog
%autochangelog
