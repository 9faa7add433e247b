executable('replay', 'replay.c', dependencies: parts_dep)
