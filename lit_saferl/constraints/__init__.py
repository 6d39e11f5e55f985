"""How the limit bears on learning."""
