import { Observable } from "rxjs";

/** An operator as RxJS's guide teaches to write one. It passes everything on. */
export function handWritten(source) {
  return new Observable((out) =>
    source.subscribe({
      next: (value) => out.next(value),
      error: (error) => out.error(error),
      complete: () => out.complete(),
    })
  );
}
