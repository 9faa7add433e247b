install_headers('gpushim.h')
