slicerMacroBuildScriptedModule(NAME PelvicSeg SCRIPTS PelvicSeg.py WITH_GENERIC_TESTS)

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT PelvicSeg.py)
endif()
