project('mesonic', 'c', version: '1.0', default_options: ['werror=true'])

python = import('python').find_installation(pure: false)
if add_languages('cuda', required: get_option('cuda'), native: false)
  python.extension_module('mesonic', 'module.c', 'twice.cu', install: true)
endif
