driver_sources = files('driver.c', 'host_locations.c')
