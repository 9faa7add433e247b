script_text = import('fs').read('script.py')
script_source = configure_file(input: 'script.c.in', output: 'script.c', configuration:
  {'SCRIPT': script_text.replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n')})

frameworks_sources = [script_source] + files('caching.c', 'callers.c', 'cupy.c', 'exports.c', 'fit.c',
  'framework.c', 'holders.c', 'jax.c', 'max.c', 'numba.c', 'objects.c', 'python.c', 'requester.c',
  'torch/c10.c', 'torch/torch.c')
# These need the pool and the driver.
tensors_sources = files('torch/report.c', 'torch/tensors.c')
