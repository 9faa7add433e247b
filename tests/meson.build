# Meson builds the tests, and pytest runs them.
sanitized = get_option('b_sanitize') != 'none'

subdir('support/sim')
subdir('integration/demo')
subdir('integration/differential')
subdir('integration/portable')

if not criterion.found()
  message('Criterion is not installed or tests are disabled: the tests are left out')
  subdir_done()
endif

# The library's code, for tests that link some of it. They replace or wrap its functions, which
# link-time optimisation would defeat without a word.
unmerged = whole_program == [] ? [] : ['-fno-lto']
library_objects = libgpushim.extract_all_objects(recursive: true)
# What needs no driver.
parts_dep = declare_dependency(
  link_with: static_library('parts',
    objects: libgpushim.extract_objects(pool_sources, shim_base, neighbours_sources)),
  link_args: unmerged,
  include_directories: root_include,
  dependencies: [threads, libdl])

# A row of assertions takes longer to optimise than to run.
unoptimised = declare_dependency(compile_args: '-O0')
criterion = [criterion, unoptimised]

subdir('support/harness')
subdir('unit/sim')
subdir('unit/pool')
subdir('unit/policy')
subdir('unit/base')
subdir('unit/limits')
subdir('stress/fuzz')
subdir('unit/flush')
subdir('integration')
subdir('support/decoys')
subdir('stress/threads')
subdir('support/staged')
subdir('stress/faults')
subdir('stress/random')
subdir('unit/neighbours')
subdir('unit/observe')
subdir('integration/cli')

# For `meson test`: a suite for each folder.
pytest = find_program(meson.project_source_root() / '.tools/bin/pytest', 'pytest', required: false)
if pytest.found()
  foreach folder : ['unit/base', 'unit/flush', 'unit/limits', 'unit/neighbours', 'unit/observe',
      'unit/pool', 'unit/report', 'unit/sim', 'integration', 'stress']
    test(folder, pytest, args: ['-q', '-n4', meson.current_source_dir() / folder],
      suite: folder.split('/'), env: {'TEST_BUILD': meson.project_build_root()}, timeout: 0)
  endforeach
endif
