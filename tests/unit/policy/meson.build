executable('replay', 'replay.c', 'timeline.c', dependencies: parts_dep)
