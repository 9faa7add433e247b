# A sanitizer's runtime would have to be preloaded first.
if sanitized
  subdir_done()
endif

jump_preloads = [libgpushim]
foreach name : ['jump-a', 'jump-b']
  jump_preloads += shared_library(name, '../../support/guests/chain.c',
    include_directories: root_include, dependencies: [cuda_headers, libdl])
endforeach
jump = executable('jump', 'jump.c', '../../support/harness/case.c', dependencies: sim_dep)

alias_target('portable', jump, jump_preloads)
