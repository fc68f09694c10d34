<mujoco model="rocking_horse">
  <default>
    <default class="rocking_horse_red"><geom rgba="0.8 0.13 0.11 1"/></default>
    <default class="rocking_horse_blue"><geom rgba="0.14 0.32 0.78 1"/></default>
    <default class="rocking_horse_brown"><geom rgba="0.52 0.31 0.14 1"/></default>
    <default class="rocking_horse_white"><geom rgba="0.93 0.92 0.88 1"/></default>
    <default class="rocking_horse_black"><geom rgba="0.1 0.1 0.11 1"/></default>
  </default>
  <worldbody>
    <body name="rocking_horse">
      <!-- Rockers -->
      <geom class="rocking_horse_red" type="box" pos="0 0.1 0.014" size="0.1 0.016 0.014"/>
      <geom class="rocking_horse_red" type="box" pos="0.165 0.1 0.041" size="0.08 0.012 0.014" euler="0 -20 0"/>
      <geom class="rocking_horse_red" type="box" pos="-0.165 0.1 0.041" size="0.08 0.012 0.014" euler="0 20 0"/>
      <geom class="rocking_horse_blue" type="box" pos="0 -0.1 0.014" size="0.1 0.016 0.014"/>
      <geom class="rocking_horse_blue" type="box" pos="0.165 -0.1 0.041" size="0.08 0.012 0.014" euler="0 -20 0"/>
      <geom class="rocking_horse_blue" type="box" pos="-0.165 -0.1 0.041" size="0.08 0.012 0.014" euler="0 20 0"/>
      <!-- Legs and body -->
      <geom class="rocking_horse_brown" type="cylinder" fromto="0.08 0.03 0.22 0.14 0.1 0.036" size="0.019"/>
      <geom class="rocking_horse_brown" type="cylinder" fromto="0.08 -0.03 0.22 0.14 -0.1 0.036" size="0.019"/>
      <geom class="rocking_horse_brown" type="cylinder" fromto="-0.09 0.03 0.22 -0.14 0.1 0.036" size="0.019"/>
      <geom class="rocking_horse_white" type="cylinder" fromto="-0.09 -0.03 0.22 -0.14 -0.1 0.036" size="0.019"/>
      <geom class="rocking_horse_brown" type="capsule" fromto="-0.09 0 0.24 0.07 0 0.24" size="0.062"/>
      <!-- Neck, head, muzzle and one raised ear -->
      <geom class="rocking_horse_brown" type="box" pos="0.11 0 0.32" size="0.036 0.028 0.08" euler="0 22 0"/>
      <geom class="rocking_horse_brown" type="box" pos="0.172 0 0.385" size="0.062 0.034 0.032" euler="0 28 0"/>
      <geom class="rocking_horse_white" type="box" pos="0.229 0 0.355" size="0.018 0.038 0.036" euler="0 28 0"/>
      <geom class="rocking_horse_brown" type="box" pos="0.135 0.018 0.445" size="0.013 0.011 0.025"/>
      <!-- Eyes, mane hanging to the right, tail swung to the left -->
      <geom class="rocking_horse_black" type="cylinder" fromto="0.168 -0.04 0.398 0.168 0.04 0.398" size="0.011"/>
      <geom class="rocking_horse_black" type="box" pos="0.078 -0.016 0.36" size="0.018 0.02 0.075" euler="0 22 0"/>
      <geom class="rocking_horse_black" type="capsule" fromto="-0.15 0 0.27 -0.22 0.05 0.17" size="0.02"/>
      <!-- Saddle, a flap on the right and a rosette on the left -->
      <geom class="rocking_horse_red" type="box" pos="-0.02 0 0.294" size="0.052 0.052 0.016"/>
      <geom class="rocking_horse_red" type="box" pos="-0.025 -0.06 0.25" size="0.036 0.011 0.045"/>
      <geom class="rocking_horse_white" type="cylinder" fromto="0.05 0.03 0.235 0.05 0.069 0.235" size="0.028"/>
    </body>
  </worldbody>
</mujoco>
