parsers = {
  'advice': files('../../../shim/explain/advice.c'),
  'host_memory': [],
  'json_writer': [],
  'options': [],
  'paths': [],
  'process_stat': files('../../../shim/observe/process.c'),
  'record': files('../../../shim/neighbours/record.c'),
}

# The fuzz stage of scripts/test builds with Clang.
if cc.get_id() == 'clang'
  fuzzed = {'c_args': '-fsanitize=fuzzer-no-link', 'include_directories': root_include,
    'build_by_default': false}
  fuzzed_base = static_library('fuzzed-base', shim_base, kwargs: fuzzed)
  fuzzers = []
  foreach name, sources : parsers
    fuzzers += executable(name, name + '.c', sources, kwargs: fuzzed, link_with: fuzzed_base,
      link_args: '-fsanitize=fuzzer')
  endforeach
  alias_target('fuzzers', fuzzers)
endif
