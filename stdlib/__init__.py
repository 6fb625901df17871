"""The library theories, written in the language."""
