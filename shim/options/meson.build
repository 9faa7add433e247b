options_sources = files('options.c', 'values.c')
