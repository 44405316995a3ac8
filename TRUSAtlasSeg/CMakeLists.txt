slicerMacroBuildScriptedModule(NAME TRUSAtlasSeg SCRIPTS TRUSAtlasSeg.py WITH_GENERIC_TESTS)

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT TRUSAtlasSeg.py)
endif()
