# The command uses these two as well.
json_sources = files('json.c')
nvml_sources = files('nvml.c')

observe_sources = json_sources + nvml_sources + files(
  'advice.c', 'explain.c', 'explanation.c', 'output.c', 'process.c', 'repeats.c', 'stats.c',
  'trace.c', 'trace_file.c')
