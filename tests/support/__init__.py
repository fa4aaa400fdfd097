"""What the black-box tests share. Nothing here knows how belay works inside."""
