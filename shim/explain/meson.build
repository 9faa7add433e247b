explain_sources = files('advice.c', 'command.c', 'cost.c', 'explain.c', 'growth.c', 'repeats.c', 'text.c')
