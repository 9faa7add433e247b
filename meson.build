project('gpushim', 'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0.0',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=3'])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-DGPUSHIM_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments('-Wshadow', '-Wconversion', '-Wstrict-prototypes'), language: 'c')
root_include = include_directories('.')
threads = dependency('threads')
libdl = cc.find_library('dl', required: false)

# Headers only: Meson's own CUDA dependency would link the runtime.
cuda_include = run_command('scripts/cuda-headers', get_option('driver_headers'), check: true).stdout().strip()
cuda_headers = declare_dependency(compile_args: ['-isystem', cuda_include])

subdir('pool')
subdir('shim')
subdir('cli')
subdir('tests')
