# The stub ignores most of its parameters.
bench_pool = executable('bench-pool', 'main.c', 'stub.c', pool_sources,
  c_args: '-Wno-unused-parameter', include_directories: root_include, dependencies: threads,
  build_by_default: false)
benchmark('pool', bench_pool, timeout: 300)
