runner_dep = declare_dependency(
  link_whole: static_library('cases', 'case.c', 'main.c', include_directories: root_include),
  include_directories: root_include,
  dependencies: [cuda_headers, threads, libdl, unoptimised])
