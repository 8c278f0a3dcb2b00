"""Operations outside the nightly run: retract, forget, maintain, repair and doctor."""
