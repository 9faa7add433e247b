observe_sources = files('output.c', 'process.c', 'stats.c', 'trace.c', 'trace_file.c', 'watch.c')
