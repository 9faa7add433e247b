# A sanitizer's runtime would have to be preloaded first.
if sanitized
  subdir_done()
endif

jump_preloads = [libgpushim]
foreach name : ['jump-a', 'jump-b']
  jump_preloads += shared_library(name, '../../support/guests/chain.c', build_by_default: false,
    include_directories: root_include, dependencies: [cuda_headers, libdl])
endforeach
jump = executable('jump', 'jump.c', '../../support/harness/case.c', dependencies: sim_dep,
  build_by_default: false)

jump_settings = [
  'LD_LIBRARY_PATH=' + meson.project_build_root() + ':' + meson.current_build_dir(),
  'LD_PRELOAD=libgpushim.so libjump-a.so libjump-b.so',
  'GPUSHIM_IDLE=never',
]
test('jump', jump, suite: 'portable', depends: jump_preloads,
  env: meson.is_cross_build() ? ['QEMU_SET_ENV=' + ','.join(jump_settings)] : jump_settings)
alias_target('portable', jump, jump_preloads)
