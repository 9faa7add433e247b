# `gpushim report` runs this package. The library and the other commands need no Python.
python = import('python').find_installation(required: false)
if python.found()
  python.install_sources('gpushim/__init__.py', subdir: 'gpushim', pure: false)
endif
