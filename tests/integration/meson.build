# Black-box cases: see tests/support/harness/case.h.
fs = import('fs')
guest_settings = {'include_directories': root_include,
  'dependencies': [cuda_headers, libdl, unoptimised]}

framework_runtime = shared_library('cudart-frameworks', '../support/guests/framework_runtime.c',
  dependencies: sim_dep)
max_runtime = shared_library('AsyncRTMojoBindings', '../support/guests/max_runtime.c',
  dependencies: sim_dep)
max_program = shared_library('max-program', '../support/guests/max_program.c',
  include_directories: root_include, link_with: max_runtime)
guests = [
  shared_library('chain-a', '../support/guests/chain.c', kwargs: guest_settings),
  shared_library('chain-b', '../support/guests/chain.c', kwargs: guest_settings),
  shared_library('spy', '../support/guests/spy.c', kwargs: guest_settings),
  shared_library('proc', '../support/guests/proc.c', kwargs: guest_settings),
  shared_library('plugin', '../support/guests/plugin.c', dependencies: sim_dep),
  shared_library('eager', '../support/guests/eager.c', dependencies: sim_dep),
  shared_library('bystander', '../support/guests/bystander.c'),
  shared_library('nccl', '../support/guests/vendor.c', dependencies: sim_dep),
  shared_library('cufile', '../support/guests/vendor.c', dependencies: sim_dep),
  shared_library('fabric', '../support/guests/vendor.c', dependencies: sim_dep),
  shared_library('nvcuvid', '../support/guests/bystander.c'),
  framework_runtime,
  flush_relays['cudart'],
]

shared_runtime = ''
static_runtime = ''
foreach folder : [cuda_include / '../lib64', cuda_include / '../lib']
  if static_runtime == '' and fs.exists(folder / 'libcudart_static.a')
    shared_runtime = folder / 'libcudart.so'
    runtime_guest = shared_library('runtime', '../support/guests/runtime.c', kwargs: guest_settings,
      link_args: [folder / 'libcudart_static.a', '-pthread', '-lrt'],
      override_options: ['b_sanitize=none'])
    static_runtime = runtime_guest.full_path()
    guests += runtime_guest
  endif
endforeach

locations = configuration_data()
locations.set_quoted('SHARED_RUNTIME', shared_runtime)
locations.set_quoted('STATIC_RUNTIME', static_runtime)
locations.set_quoted('FRAMEWORK_RUNTIME', framework_runtime.full_path())
locations.set_quoted('FRAMEWORK_RELAY', flush_relays['cudart'].full_path())
locations.set_quoted('MAX_RUNTIME', max_runtime.full_path())
locations.set_quoted('MAX_PROGRAM', max_program.full_path())
locations.set_quoted('GPUSHIM_COMMAND', gpushim_command.full_path())
locations.set_quoted('GUEST_FOLDER', meson.current_build_dir())
locations.set_quoted('SOURCE_FOLDER', meson.current_source_dir())
configure_file(output: 'locations.h', configuration: locations)

executable('cases', '../support/harness/program.c',
  '../support/harness/kinds.c', '../support/harness/peer.c', '../support/harness/text.c',
  'arena.c',
  'blind_spots.c',
  'cache.c',
  'command.c',
  'compact.c',
  'cost.c',
  'devices.c',
  'edges.c',
  'events.c',
  'explanation.c',
  'files.c',
  'fill.c',
  'flush.c',
  'free.c',
  'gate.c',
  'graphs.c',
  'hardware.c',
  'hoarding.c',
  'hooks.c',
  'host_memory.c',
  'ladder.c',
  'limit.c',
  'loans.c',
  'fit_consumers.c',
  'lookup.c',
  'max.c',
  'neighbours.c',
  'options.c',
  'pools.c',
  'process.c',
  'reach.c', 'reach_graphs.c', 'recording.c',
  'reuse.c',
  'sharing.c',
  'sizing.c',
  'sleep.c',
  'spill.c', 'stand_ins.c', 'fit.c',
  'stitch.c',
  'streams.c',
  'paging.c',
  dependencies: [runner_dep, sim_dep])
executable('unlinked-cases', 'unlinked.c', dependencies: runner_dep)
