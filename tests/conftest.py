import os

if os.environ.get("BRAZE_BACKEND") == "triton-interpreter":
    from braze.backends.triton import compiler, interpreter

    def compile_then_interpret(source, *arguments, interpret=interpreter.interpret):
        """The interpreter accepts code that does not compile, so every kernel is also built for an H100."""
        assert compiler.binary(source, 90).cubin.startswith(b"\x7fELF")
        interpret(source, *arguments)

    interpreter.interpret = compile_then_interpret
