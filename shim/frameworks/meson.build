script_text = import('fs').read('script.py')
script_source = configure_file(input: 'script.c.in', output: 'script.c', configuration:
  {'SCRIPT': script_text.replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n')})

# This one needs the pool and the driver.
tensors_sources = files('tensors.c')
frameworks_sources = files('caching.c', 'callers.c', 'cupy.c', 'exports.c', 'framework.c', 'jax.c',
  'numba.c', 'torch.c', 'objects.c', 'python.c', 'requester.c') + script_source
frameworks_sources += files('c10.c', 'fit.c', 'holders.c', 'max.c')
