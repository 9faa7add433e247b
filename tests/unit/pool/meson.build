pool_checks = files('check.c', 'check_arena.c', 'check_paging.c')

# The model can make the pool's host allocations fail too.
pool_rig = declare_dependency(
  link_whole: static_library('pool-rig', pool_checks, 'model.c', 'model_blocks.c',
    'model_pages.c', 'model_work.c', 'rig.c', include_directories: root_include),
  link_args: '-Wl,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc',
  dependencies: parts_dep)

pool_tests = executable('pool-tests', 'arena_test.c', 'cache_test.c', 'capacity_test.c',
  'failure_test.c', 'fixture.c', 'hoarding_test.c', 'ladder_test.c', 'oracle_test.c', 'parts_test.c',
  'compact_test.c', 'reuse_test.c', 'small_test.c', 'tensors_test.c',
  dependencies: [pool_rig, criterion])

simulate = executable('simulate', 'program.c', 'simulate.c', dependencies: pool_rig)
