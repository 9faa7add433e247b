project('gpushim', 'c',
  version: '0.3.0',
  license: 'MIT',
  meson_version: '>=1.0.0',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=3'])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-DGPUSHIM_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments('-Wshadow', '-Wconversion', '-Wstrict-prototypes'), language: 'c')
root_include = include_directories('.')
threads = dependency('threads')
libdl = cc.find_library('dl', required: false)

wheel = get_option('wheel')
driver_headers = get_option('driver_headers')
if wheel
  python = import('python').find_installation(pure: true)
  python_home = python.get_install_dir()
  if driver_headers == ''
    # pyproject.toml has NVIDIA's package installed for the build. Without it, search as usual.
    driver_headers = run_command(python, '-c',
      'import nvidia.cuda_runtime as package; print(*list(package.__path__)[:1])',
      check: false).stdout().strip()
  endif
else
  python_home = get_option('datadir') / 'gpushim'
endif

# Headers only: Meson's own CUDA dependency would link the runtime.
cuda_include = run_command('scripts/cuda-headers', driver_headers, check: true).stdout().strip()
cuda_headers = declare_dependency(compile_args: ['-isystem', cuda_include])

criterion = dependency('criterion', required: get_option('tests').disable_auto_if(wheel))

subdir('include')
subdir('pool')
subdir('shim')

# -Bsymbolic makes a hook's address our own, whoever else defines the name. UCX patches the
# first instructions of the allocation functions, and cannot move a branch-protection marker. The
# library is never unloaded, since its thread and its thread-exit handler outlive a dlclose.
#
# The unwinder is linked in. Loading libgcc_s would take the loader's lock inside an allocation, and
# stand in the way of a newer one. No exception may then pass through a cleanup of ours.
own_unwinder = ['-static-libgcc', '-lgcc_eh']
# A warm allocation passes through a dozen files. Clang would need a linker of its own for this.
whole_program = []
machine_code = []
if cc.get_id() == 'gcc' and get_option('optimization') in ['2', '3']
  whole_program = ['-flto=auto', '--param=inline-unit-growth=200']
  # The tests link the same objects, without that optimisation.
  machine_code = criterion.found() ? ['-ffat-lto-objects'] : []
endif
library_arguments = cc.get_supported_arguments('-fcf-protection=none', '-fno-plt', '-fno-exceptions')
library_settings = {'gnu_symbol_visibility': 'hidden', 'include_directories': root_include,
  'dependencies': [cuda_headers, threads, libdl]}
libgpushim = shared_library('gpushim', library_sources,
  c_args: [library_arguments, whole_program, machine_code],
  link_args: ['-Wl,-Bsymbolic', '-Wl,-z,nodelete', own_unwinder, whole_program],
  kwargs: library_settings,
  install: true)

subdir('cli')

install_subdir('python/gpushim', install_dir: python_home, exclude_directories: '__pycache__')

if not wheel
  # A program that uses gpushim.h finds the library at run time, and must not link it.
  import('pkgconfig').generate(name: 'gpushim',
    description: 'Reclaim callbacks and counters of the gpushim CUDA allocator',
    libraries: '-ldl',
    variables: 'preload=' + '${prefix}' / get_option('libdir') / 'libgpushim.so')
  meson.add_install_script('scripts/refresh-loader', get_option('prefix') / get_option('libdir'))
  subdir('tests')
endif
subdir('bench/pool')
