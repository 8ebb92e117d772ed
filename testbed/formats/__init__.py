"""Other tools' inputs, read into scenarios and written from them."""
