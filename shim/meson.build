# The layers, from the bottom. Each includes only those before it.
subdir('base')
subdir('options')
subdir('driver')
subdir('neighbours')
subdir('cuda')
subdir('frameworks')
subdir('observe')
subdir('explain')
subdir('rescue')
lifetime_sources = files('lifetime.c', 'start.c')
subdir('hooks')

# These need no driver, and the command shares them.
shim_base = base_sources + options_sources

library_sources = (pool_sources + shim_base + driver_sources + cuda_sources + frameworks_sources +
  neighbours_sources + observe_sources + explain_sources + rescue_sources + lifetime_sources +
  tensors_sources + hooks_sources)
