"""The compiled loop, and building, copying and saving the state that it runs on."""
