executable('replay', 'replay.c', pool_sources, include_directories: root_include, dependencies: threads)
