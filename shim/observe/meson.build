observe_sources = files('output.c', 'process.c', 'sites.c', 'stats.c', 'trace.c', 'trace_file.c', 'watch.c')
