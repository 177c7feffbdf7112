"""What happens around compiled code on each call: arguments, results, memory and files."""
