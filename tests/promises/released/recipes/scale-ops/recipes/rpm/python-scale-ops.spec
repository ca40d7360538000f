%bcond rocm 1
# Build for Fedora's list of GPUs, and not upstream's.
%bcond distro_gpus 0

%if %{without rocm} && %{without cuda}
%{error:this package has no build for the CPU alone}
%endif

%if %{with distro_gpus}
%global gpu_list %{rocm_gpu_list_default}
%endif
%{!?gpu_list:%global gpu_list "gfx90a"}

Name:           python-scale-ops
Version:        2.0~rc1
Release:        %autorelease
Summary:        Scale tensors

License:        Apache-2.0
URL:            https://example.org/scale-ops
Source0:        https://example.org/scale_ops-2.0rc1.tar.gz#/scale-ops-%{version}.tar.gz

%if %{with rocm}
ExclusiveArch:  x86_64
%endif

BuildRequires:  gcc
BuildRequires:  gcc-c++
BuildRequires:  python3-devel
BuildRequires:  hipcc
BuildRequires:  rocm-cmake
BuildRequires:  rocm-comgr-devel
BuildRequires:  rocm-compilersupport-macros
BuildRequires:  rocm-hip-devel
BuildRequires:  rocm-rpm-macros
BuildRequires:  rocm-runtime-devel
BuildRequires:  hipblas-devel
BuildRequires:  rocblas-devel
BuildRequires:  hipblaslt-devel

%description
Scale tensors.

%package -n python3-scale-ops
Summary:        Scale tensors
Requires:       rocm-hip
Requires:       hipblas
# It is opened on demand, and only for a GPU that it has kernels for.
Recommends:     hipblaslt

%description -n python3-scale-ops
Scale tensors.

%prep
%autosetup -p1 -n scale_ops-2.0rc1

%generate_buildrequires
%pyproject_buildrequires

%build
export HIPCXX=%{rocmllvm_bindir}/clang++
# Device code cannot be hardened as host code is.
export HIPFLAGS="-O2 -Xarch_host -fstack-protector-strong -Xarch_host -fcf-protection"
export GPU_TARGETS=%{gpu_list}
export PYTORCH_ROCM_ARCH=%{gpu_list}
export SCALE_GPU=rocm
%pyproject_wheel

%install
%pyproject_install
%pyproject_save_files scale_ops
# Only what is executable is stripped, and a stripped code object does not load.
find %{buildroot} -type f \( -name '*.hsaco' -o -name '*.co' \) -exec chmod a-x {} +

%check
export LD_LIBRARY_PATH=%{buildroot}%{_libdir}
%pyproject_check_import

%files -n python3-scale-ops -f %{pyproject_files}

%changelog
%autochangelog
