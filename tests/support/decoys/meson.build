# The library with decoys: see decoys.h. Preload it, or link it ahead of the driver.
wrapped = []
foreach name : ['pool_create', 'pool_begin_work', 'page_hide', 'pages_map', 'pages_grant',
  'pages_unlink']
  wrapped += '-Wl,--wrap=' + name
endforeach

decoy_library = shared_library('gpushim-decoys', 'decoys.c',
  objects: library_objects,
  c_args: library_arguments,
  link_args: ['-Wl,-Bsymbolic', '-Wl,-z,nodelete', wrapped, unmerged, own_unwinder],
  kwargs: library_settings)
