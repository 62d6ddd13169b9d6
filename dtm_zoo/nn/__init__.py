"""Network parts: STFT, transformer, quantizers, stems and heads."""
