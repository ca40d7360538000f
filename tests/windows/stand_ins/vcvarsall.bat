rem Set up one toolset: the one that is asked for, or else the one in use, or else the default.
if /i not "%1"=="x64" goto usage
if "%2"=="-vcvars_ver" set "VCToolsVersion=%3"
for %%d in ("%~dp0..\..\..") do set "VSINSTALLDIR=%%~fd\"
if "%VCToolsVersion%"=="" set /p VCToolsVersion=<"%~dp0Microsoft.VCToolsVersion.default.txt"
set "VCToolsInstallDir=%VSINSTALLDIR%VC\Tools\MSVC\%VCToolsVersion%\"
if not exist "%VCToolsInstallDir%bin" goto missing

set "VSCMD_ARG_TGT_ARCH=x64"
set "PATH=%VCToolsInstallDir%bin\Hostx64\x64;%PATH%"
set "INCLUDE=%VCToolsInstallDir%include;%INCLUDE%"
set "LIB=%VCToolsInstallDir%lib\x64;%LIB%"
rem The lack of a Windows SDK is no error.
set "WindowsSDKVersion=\"
if exist "%VSINSTALLDIR%Windows Kits\10\Include\10.0.26100.0" set "WindowsSDKVersion=10.0.26100.0\"
echo [vcvarsall.bat] Environment initialized for: 'x64'
exit /b 0

:missing
echo [ERROR:vcvars.bat] Version '%VCToolsVersion%' is not valid; directory does not exist
exit /b 1

:usage
echo [ERROR:vcvarsall.bat] Invalid argument found : %1
exit /b 1
