if(TARGET plugin_checkpoint_mdl)
  trainer_add_test(decoder_layouts
    LIBRARIES storage_testing
    PLUGINS checkpoint_hf checkpoint_mdl checkpoint_orbaxlike)
endif()
