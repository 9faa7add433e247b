script_text = ''
foreach part : ['script.py', 'handlers.py', 'torch/torch_script.py']
  script_text += import('fs').read(part)
endforeach
script_source = configure_file(input: 'script.c.in', output: 'script.c', configuration:
  {'SCRIPT': script_text.replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n')})

frameworks_sources = [script_source] + files('caching.c', 'callers.c', 'catches.c', 'cupy.c',
  'exports.c', 'fit.c', 'framework.c', 'heap.c', 'holders.c', 'jax.c', 'max.c', 'natives.c',
  'numba.c', 'objects.c', 'python.c', 'requester.c', 'torch/c10.c', 'torch/descriptors.c',
  'torch/segments.c',
  'torch/torch.c', 'torch/variables.c')
# These need the pool and the driver.
tensors_sources = files('torch/report.c', 'torch/tensors.c')
