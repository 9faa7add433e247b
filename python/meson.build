# `gpushim report` runs this package. The library and the other commands need no Python.
python = import('python').find_installation(required: false)
if python.found()
  python.install_sources(
    'gpushim/__init__.py', 'gpushim/chart.py', 'gpushim/page.css', 'gpushim/page.js',
    'gpushim/page.py', 'gpushim/py.typed', 'gpushim/report.py', 'gpushim/timeline.py',
    'gpushim/trace.py', 'gpushim/units.py',
    subdir: 'gpushim', pure: false)
endif
