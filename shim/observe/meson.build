# The command uses these two as well.
json_sources = files('json.c')
nvml_sources = files('nvml.c')

observe_sources = json_sources + nvml_sources
