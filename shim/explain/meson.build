# The command shares this.
cost_sources = files('cost.c')
explain_sources = cost_sources + files('advice.c', 'command.c', 'explain.c', 'growth.c', 'repeats.c',
  'text.c')
