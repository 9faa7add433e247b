flush_hooks = shared_library('flush-hooks', 'hooks.c', frameworks_sources,
  '../../../shim/hooks/api.c', '../../../shim/rescue/callbacks.c', '../../../shim/rescue/flush.c',
  shim_base, include_directories: root_include, dependencies: [threads, libdl],
  gnu_symbol_visibility: 'hidden')
flush_relays = {}
foreach name : ['cudart', 'c10_cuda']
  flush_relays += {name: shared_library(name, 'relay.c', include_directories: root_include,
    dependencies: threads)}
endforeach
flush_joiner = shared_module('joiner', 'joiner.c', dependencies: threads)
flush_program = {'include_directories': root_include, 'dependencies': [threads, libdl]}
flush_sanitizer = get_option('b_sanitize')

flush_callbacks = executable('callbacks', 'callbacks.c', link_with: flush_hooks,
  export_dynamic: true, kwargs: flush_program)
flush_cases = ['nothing_to_ask', 'rescue', 'order_and_capacity', 'removal_from_inside',
  'removal_waits', 'stuck_once', 'stuck_every_time', 'progress_extends_the_deadline',
  'many_requesters', 'counters_and_trim', 'the_loader_is_left_alone']
if flush_sanitizer != 'thread' # which allows no new thread in the child
  flush_cases += 'fork_while_stuck'
endif
foreach name : flush_cases
  test(name, flush_callbacks, args: name, env: {'TEST_JOINER': flush_joiner.full_path()},
    depends: flush_joiner, suite: 'flush')
endforeach

test('callers', executable('callers', 'callers.c', kwargs: flush_program,
  link_with: [flush_hooks, flush_relays['cudart']]), suite: 'flush')

# The rest loads the library into programs that have no sanitizer's runtime ahead of it.
if flush_sanitizer != 'none'
  subdir_done()
endif

flush_users = {
  'c-pie': executable('program-pie', 'program.c', pie: true, kwargs: flush_program),
  'c-fixed': executable('program-fixed', 'program.c', c_args: '-fno-pie', link_args: '-no-pie',
    pie: false, kwargs: flush_program),
}
if add_languages('cpp', required: false, native: false)
  flush_users += {'c++': executable('program-cpp', 'program.cpp', kwargs: flush_program)}
endif
flush_preload = {'LD_PRELOAD': flush_hooks.full_path()}
foreach name, program : flush_users
  test('header-bare-' + name, program, suite: 'flush')
  test('header-preloaded-' + name, program, args: 'active', env: flush_preload,
    depends: flush_hooks, suite: 'flush')
endforeach
test('header-hooks-off', flush_users['c-pie'], env: flush_preload + {'GPUSHIM_MODE': 'off'},
  depends: flush_hooks, suite: 'flush')

flush_python = find_program('python3', required: false)
if flush_python.found()
  test('frameworks', flush_python, args: ['-B', files('frameworks.py')], timeout: 180,
    env: {'TEST_HOOKS': flush_hooks.full_path(), 'TEST_RELAY': flush_relays['cudart'].full_path()},
    depends: [flush_hooks, flush_relays['cudart']], suite: 'flush')
endif

flush_libpython = dependency('python3-embed', required: false, include_type: 'system')
if flush_libpython.found()
  test('embedded', executable('embedded', 'embedded.c', include_directories: root_include,
    link_with: [flush_hooks, flush_relays['c10_cuda']], dependencies: flush_libpython),
    suite: 'flush')
endif
