observe_under_test = static_library('observe-under-test',
  objects: libgpushim.extract_objects(explain_sources, observe_sources))
observe_dependency = declare_dependency(sources: 'stand_ins.c', link_with: observe_under_test,
  dependencies: parts_dep)

nvml_stand_in = shared_library('nvidia-ml', 'nvml_stand_in.c', soversion: '1')

executable('observe-tests',
  'advice_test.c', 'cost_test.c', 'explain_test.c', 'json_test.c', 'process_test.c', 'repeats_test.c',
  dependencies: [observe_dependency, criterion], export_dynamic: true)
executable('observe-writer', 'writer.c', dependencies: observe_dependency)

benchmark('trace', executable('trace-bench', 'trace_bench.c', dependencies: observe_dependency),
  env: {'GPUSHIM_TRACE': meson.current_build_dir() / 'bench-trace.json'})
