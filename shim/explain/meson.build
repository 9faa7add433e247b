explain_sources = files('advice.c', 'explain.c', 'repeats.c', 'text.c')
