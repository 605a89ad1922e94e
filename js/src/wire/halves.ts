/** 16-bit floats, which are held in a `Float32Array` and narrowed only on the wire. Ties round to even, as in torch. */

export interface HalfFormat {
  narrow(value: number): number;
  widen(bits: number): number;
}

function format(fractionBits: number, bias: number): HalfFormat {
  const one = 2 ** fractionBits;
  const infinity = (2 * bias + 1) * one;
  const single = new Float32Array(1);
  const singleBits = new Uint32Array(single.buffer);
  return {
    narrow(value) {
      if (Number.isNaN(value)) return infinity + one / 2;
      single[0] = value;
      const sign = (singleBits[0] >>> 31) << 15;
      const exponent = Math.max(((singleBits[0] >>> 23) & 0xff) - 127, 1 - bias);
      const steps = Math.abs(single[0]) * 2 ** (fractionBits - exponent);
      const rounded = steps % 1 === 0.5 ? 2 * Math.round(steps / 2) : Math.round(steps);
      return sign | Math.min((exponent + bias - 1) * one + rounded, infinity);
    },
    widen(bits) {
      const rest = bits & 0x7fff;
      const exponent = Math.max(rest >> fractionBits, 1);
      const finite = (rest - (exponent - 1) * one) * 2 ** (exponent - bias - fractionBits);
      const magnitude = rest < infinity ? finite : rest === infinity ? Infinity : NaN;
      return bits === rest ? magnitude : -magnitude;
    },
  };
}

export const FLOAT16 = format(10, 15);
export const BFLOAT16 = format(7, 127);
